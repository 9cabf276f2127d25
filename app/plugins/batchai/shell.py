"""The shell script of a compute node's task, and quoting for it. It is POSIX, since an image may have no bash."""

import re
import shlex
from collections.abc import Mapping

_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)

# This script runs a node's processes side by side, and copies the output of each to Batch AI's log files.
#
# It takes four arguments for each process: its kind, the suffix of its log files, a line that exports its own
# variables, and its command line. The kinds are:
#
#   preparation    The job's preparation, which is the only process of that run of the script.
#   main           A process that the node waits for.
#   mpiexec -n N   A main process that is run as N MPI ranks.
#   with-mpi       A main process that may call mpiexec itself.
#   server         A helper that the node does not wait for, such as a parameter server.
#   mpi-worker     A helper that runs this node's MPI ranks.
#   for-mpi        The same for a `with-mpi` process. It only sleeps if there is no Python to run it.
#
# The node fails as soon as any process does. The supervisor sends the stop signal to the programs itself, so this shell
# and the `tee`s ignore it, and stay until the programs have ended.
NODE_SCRIPT = r"""
here=$CORRAL_SCRATCH_DIR
signals="TERM INT HUP QUIT USR1 USR2"
shell=$(command -v bash || echo /bin/sh)
. "$here/folders.sh" || exit
# A shell prints "Terminated" for each command that a signal ends. That is not the job's output, so this shell's own
# standard error is discarded, and the real one is kept as descriptor 8.
exec 8>&2 2>/dev/null
trap "" $signals

# copy out|err SUFFIX NUMBER: copies a process's stream from its pipe to its log file and to the task's output.
copy() {
    exec tee -a "$AZ_BATCHAI_STDOUTERR_DIR/std$1$2.txt" <"$here/$3.$1" 2>&8
}

# A stop signal that came before the command started was ignored, so only the stop file tells of it.
unless_stopped() {
    [ -e "$CORRAL_STOP_FILE" ] && exit 143
    exec "$@"
}

# logged SUFFIX NUMBER COMMAND...: runs the command with both its streams copied, and returns its exit code.
logged() {
    suffix=$1 number=$2
    shift 2
    (mkfifo "$here/$number.out" "$here/$number.err" 2>&8)
    copy out "$suffix" "$number" & first=$!
    copy err "$suffix" "$number" >&8 & second=$!
    {
        # The command would inherit an ignored signal, but does not inherit a trap.
        trap : $signals
        (unless_stopped "$@" >&6 2>&7 6>&- 7>&- 8>&-)
    } 6>"$here/$number.out" 7>"$here/$number.err"
    code=$?
    # Wait a second at most for the copying to end, since a program that was left running may keep the pipes open.
    tries=100
    while { kill -0 $first || kill -0 $second; } 2>/dev/null && [ $((tries -= 1)) -gt 0 ]; do sleep 0.01; done
    return $code
}

find_python() {
    for python in python3 /usr/bin/python3 python; do
        "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null && return
    done
    return 1
}

# process KIND SUFFIX VARIABLES LINE NUMBER: runs one process, through the MPI runner if its kind needs that.
process() {
    kind=$1 suffix=$2 number=$5
    set -- "$shell" -c "$3"'
. "$CORRAL_SCRATCH_DIR/variables.sh"
'"$4"
    case $kind in
    mpiexec* | mpi-worker | with-mpi | for-mpi)
        if ! find_python; then
            problem="corral: cannot start: MPI needs a python3 of 3.8 or newer on the job's PATH"
            case $kind in
            with-mpi) ;;
            for-mpi) set -- sleep 2147483647 ;;
            *) set -- sh -c 'echo "$0" >&2; exit 1' "$problem" ;;
            esac
        elif [ "$kind" = mpi-worker ] || [ "$kind" = for-mpi ]; then
            set -- sh -c 'echo $$ >"$0"; exec "$@"' "$here/worker.pid" "$python" -I -u "$here/runner" mpi worker
        else
            set -- "$python" -I -u "$here/runner" mpi launcher "$@"
        fi
        ;;
    esac
    logged "$suffix" "$number" "$@" && return
    code=$?
    # A worker whose rank has failed has a more useful exit code than mpiexec, so give it a moment to fail first.
    case $kind in mpiexec* | with-mpi) sleep 1 ;; esac
    return $code
}

if [ "$1" = preparation ]; then
    process "$@" preparation
    exit
fi

# Each process reports on this pipe, when it ends, whether it is a main one or a helper, and its exit code.
mkfifo "$here/ends" && exec 9<>"$here/ends"
count=0 awaited=0
while [ $# -gt 0 ]; do
    case $1 in server | mpi-worker | for-mpi) part=helper ;; *) part=main awaited=$((awaited + 1)) ;; esac
    (
        process "$1" "$2" "$3" "$4" $count 9>&-
        echo "$part $?" >&9
    ) &
    count=$((count + 1))
    shift 4
done

stopping= outcome=0
trap stopping=1 $signals
next_end() {
    until read -r part code <&9; do :; done
    count=$((count - 1))
}
# A node that has only helpers runs until they end or it is stopped.
[ $awaited -gt 0 ] || awaited=1
while [ $awaited -gt 0 ] && [ $count -gt 0 ]; do
    next_end
    [ "$part" = main ] && awaited=$((awaited - 1))
    [ $outcome = 0 ] && outcome=$code
    [ $outcome = 0 ] || [ -n "$stopping" ] || exit $outcome
done
[ -z "$stopping" ] || exit $outcome

# Stop the MPI worker, and give it two seconds to copy the last lines of its ranks.
if [ $count -gt 0 ] && [ -s "$here/worker.pid" ] && kill "$(cat "$here/worker.pid")" 2>/dev/null; then
    (sleep 2 && echo "late 0" >&9) >/dev/null 2>&1 &
    next_end
fi
# Parameter servers are needed until every node's workers have ended.
if [ -n "$CORRAL_SERVERS_WAIT" ]; then
    : >"$CORRAL_SHARED_DIR/.ended-$CORRAL_RANK"
    ended() { [ $# -ge "$CORRAL_SERVERS_WAIT" ]; }
    until [ -n "$stopping" ] || ended "$CORRAL_SHARED_DIR"/.ended-*; do sleep 0.1; done
fi
exit 0
"""


def expanding(text: str) -> str:
    """Quotes text as one shell word, in which variables are expanded and everything else is literal.

    A `$NAME` that is not set stays as it is written, unless it starts with AZ_ or CORRAL_.
    """
    if not _VARIABLE.search(text):
        return shlex.quote(text)
    # After the leading text, the pieces come in threes: a bare name, a name in braces, and the text that follows.
    pieces = _VARIABLE.split(text)
    word = _escaped(pieces[0])
    for bare, braced, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        name = bare or braced
        if braced or name.startswith(("AZ_", "CORRAL_")):
            word += f"${{{name}}}"
        else:
            word += f"${{{name}-\\${name}}}"
        word += _escaped(after)
    return f'"{word}"'


def has_variables(text: str) -> bool:
    return _VARIABLE.search(text) is not None


def leading_variable(text: str) -> tuple[str, str]:
    """Returns the name of the variable that the text starts with, or an empty one, and the rest of the text."""
    match = _VARIABLE.match(text)
    return (match[1] or match[2], text[match.end() :]) if match else ("", text)


def exports(words: Mapping[str, str]) -> str:
    """Returns an `export` line for each variable. The values are shell words, and may use the earlier variables."""
    return "".join(f"export {name}={word}\n" for name, word in words.items())


def _escaped(text: str) -> str:
    return re.sub(r'[\\"`$]', r"\\\g<0>", text)
