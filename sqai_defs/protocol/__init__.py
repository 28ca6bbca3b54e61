"""The collection protocol and the models that every layer shares. Pure: no I/O and no clock."""
