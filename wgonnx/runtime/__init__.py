"""Binds plans to a device and replays them. Start reading at `program`, which chains them."""
