"""Run by path with `python -I -S`. Its arguments are the host's state folder and its plugin's socket."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.normpath(os.path.join(__file__, *[os.pardir] * 5)))

    from app.engines.nomad.host.launcher import main

    code = main(*sys.argv[1:])
    sys.stderr.flush()
    # An orderly exit would cost a tenth of a short task's time.
    os._exit(code)
