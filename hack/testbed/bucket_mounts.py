"""s3fs and rclone, as nodes would mount one bucket of a server on loopback."""

import os
import subprocess
from contextlib import contextmanager

from hack.testbed import servers
from hack.testbed.cluster import eventually
from hack.testbed.mount import can_mount

KINDS = ("s3fs", "rclone")


def obstacle():
    """Why this machine cannot mount a bucket, if it cannot."""
    return "" if can_mount() and all(map(servers.program, KINDS)) else "it takes root, /dev/fuse, s3fs and rclone"


@contextmanager
def mounted(kind, endpoint, mountpoint, write_back=1, listing_lasts=1):
    """Times are in seconds. Leaving the block ends the mount as a node's death would.

    Only rclone writes back. With no delay at all, it can lose a file that is renamed just after it was closed.
    """
    mountpoint.mkdir(parents=True, exist_ok=True)
    key, secret = servers.WRITER.values()
    scratch = mountpoint.with_name(f"{mountpoint.name}-scratch")
    scratch.mkdir(exist_ok=True)
    if kind == "s3fs":
        options = f"url={endpoint},use_path_request_style,endpoint=us-east-1"
        options += f",stat_cache_expire={listing_lasts},tmpdir={scratch}"
        command = ["s3fs", servers.BUCKET, mountpoint, "-f", "-o", options]
    else:
        command = [
            "rclone",
            "mount",
            f":s3:{servers.BUCKET}",
            mountpoint,
            "--config=/dev/null",
            f"--cache-dir={scratch}",
        ]
        command += [f"--s3-endpoint={endpoint}", f"--s3-access-key-id={key}", f"--s3-secret-access-key={secret}"]
        command += ["--s3-provider=SeaweedFS", "--s3-region=us-east-1", "--vfs-cache-mode=writes"]
        command += [f"--vfs-write-back={write_back}s", f"--dir-cache-time={listing_lasts}s"]
    env = {"PATH": os.environ["PATH"], "AWSACCESSKEYID": key, "AWSSECRETACCESSKEY": secret}
    with open(scratch / "log", "a") as log, subprocess.Popen(command, env=env, stdout=log, stderr=log) as process:
        try:
            eventually(lambda: os.path.ismount(mountpoint), 60, 0.05)
            yield
        finally:
            process.kill()
            subprocess.run(["umount", "--lazy", mountpoint], check=False)
