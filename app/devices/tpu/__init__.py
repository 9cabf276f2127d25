"""Google's TPUs. This process never loads their runtime, which would take the chips for itself."""
