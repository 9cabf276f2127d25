"""Small programs that run inside tasks.

Each task gets a copy, under another package name, which the job's own Python runs. So they import one another
relatively, need only the standard library and their framework, and work on Python 3.8.
"""
