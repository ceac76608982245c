"""Stands between `run` and its command on Linux, so that nothing the command has started outlives a killed `run`.

    supervisor.py PARENT PRIVATE ROOT COMMAND...

With PRIVATE, the command sees that folder at ROOT. With ROOT, the command's end is also that of its descendants.
This is a script and imports nothing of ours, since its start-up is added to the command's.
"""

import ctypes
import os
import resource
import signal
import sys
import time

END_EVERYTHING = signal.SIGVTALRM

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000


def _call(function: str, *arguments: int | bytes | None) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _mount_over(private: str, root: str) -> None:
    try:
        _call("unshare", _CLONE_NEWNS)
    except PermissionError:
        maps = {
            "setgroups": "deny",
            "uid_map": f"{os.getuid()} {os.getuid()} 1",
            "gid_map": f"{os.getgid()} {os.getgid()} 1",
        }
        _call("unshare", _CLONE_NEWNS | _CLONE_NEWUSER)
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _call("mount", b"none", b"/", None, _MS_REC | _MS_SLAVE, None)
    _call("mount", os.fsencode(private), os.fsencode(root), None, _MS_BIND, None)


def _exec(command: list[str], mask: set[int | signal.Signals]) -> None:
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which the command would inherit.
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    os.execvp(command[0], command)


def _hide_command_line() -> None:
    """Overwrites our command line, so that `pkill -f COMMAND` does not match us.

    A signal that does not come from `run` was then sent to the whole process group.
    """
    try:
        with open("/proc/self/stat") as file:
            start, end = map(int, file.read().rpartition(")")[2].split()[45:47])
    except (OSError, ValueError):
        return
    # Not "supervisor", which a pattern for supervisord would match.
    ctypes.memmove(start, b"keeper".ljust(end - start, b"\0"), end - start)


def _wait_for(child: int, parent: int) -> int:
    sent_to_the_group: dict[int, float] = {}
    while (received := signal.sigwaitinfo(signal.valid_signals())).si_signo != END_EVERYTHING:
        if received.si_signo == signal.SIGCHLD:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    return os.waitstatus_to_exitcode(ended[1])
        elif received.si_pid != parent:  # The command has it already, and `run` is about to pass on its own copy.
            sent_to_the_group[received.si_signo] = time.monotonic()
        elif time.monotonic() - sent_to_the_group.pop(received.si_signo, -1) > 1 or os.getpgid(child) != os.getpgrp():
            os.kill(child, received.si_signo)
    _end_descendants()
    return -signal.SIGKILL


def _end_descendants() -> None:
    """Kills all our descendants. The children of each become ours when it dies."""
    while killed := [int(name) for name in os.listdir("/proc") if name.isdigit() and _kill_if_ours(int(name))]:
        for pid in killed:
            os.waitpid(pid, 0)


def _kill_if_ours(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # Fails unless it is our child.
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return False
    return True


def end_by(status: int) -> int:
    """Kills this process with the signal -`status` if that is negative, and else returns the exit status to use."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core dump would overwrite the command's.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status


def _main(parent: str, private: str, root: str, *command: str) -> int:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        _hide_command_line()
        if private:
            _mount_over(private, root)
        _call("prctl", _PR_SET_CHILD_SUBREAPER, 1)
        _call("prctl", _PR_SET_PDEATHSIG, END_EVERYTHING)
        if os.getppid() != int(parent):
            return 1
        if not (child := os.fork()):
            _exec(list(command), mask)
    except OSError as error:
        print(f"compilecache: cannot run {repr(command[0])[1:-1]}: {error.strerror}", file=sys.stderr, flush=True)
        return 127 if isinstance(error, FileNotFoundError) else 126
    status = _wait_for(child, int(parent))
    if root:
        _end_descendants()
    return end_by(status)


if __name__ == "__main__":
    os._exit(_main(*sys.argv[1:]))
