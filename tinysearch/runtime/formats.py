"""The version of the files that tinysearch stores. It stands apart, so that reading it imports no library."""

# The newest that can be read. A file states the oldest that describes it, so that older versions still open an export.
FORMAT_VERSION = 3
