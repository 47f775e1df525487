"""The entries of the model zoo, a module for each kind of data. `zoo.py` builds them."""
