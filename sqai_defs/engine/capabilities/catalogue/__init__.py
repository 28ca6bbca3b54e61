"""The capabilities themselves. The part of a file's name before any underscore is their module."""
