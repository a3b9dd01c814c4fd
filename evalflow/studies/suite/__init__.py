"""A suite: the evaluations in some folders and files, run as one."""
