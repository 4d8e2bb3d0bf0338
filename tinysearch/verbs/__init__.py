"""One file for each verb: a short list of named steps. Apart from `config`, only these read `Settings`."""
