"""Queues with eight slots each, behind one interface.

`start_now`, `submit_each` and `submit_array` return the time at which they began to ask.
`settle` waits until all has ended.
"""
