"""Runs graphs on a device: caches plans under their guards, and replays them.

values       what passes between plans: arrays on the host, and buffers on the device
weights      reads views of weights piece by piece
choices      the kernel variants that tuning has found, kept on disk
machine      what a session owns on its device
ring         lends out the buffers of results
executable   a schedule with its pipelines, buffers and bind groups
signature    what a plan may assume about its arguments
capture      traces one plan, as far as it gets without data
plan         one stretch of a graph, ready to replay
program      chains plans together
loop         drives a Loop
sequences    reads and grows the sequences of loops
stack        gathers the rows of a scan output
"""
