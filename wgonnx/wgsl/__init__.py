"""Writes shaders: a template from shaders/, and around it the functions that fusion made of it.

templates   renders a kernel's template
library     finds the functions of shaders/lib that a text calls
storage     how a tensor lies in buffers
bindings    a shader's buffers and uniforms
body        the statements that compute one element of a lazy tensor
shader      puts them together
workgroup   counts the workgroup memory of a finished shader
"""
