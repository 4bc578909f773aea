"""Any user inside a container, and the account outside. pod_cases has what a kubelet does alike."""

import textwrap

import pytest

from sluice.lab import layout
from tests.e2e import harness as h

SHARED = {"volumes": [{"name": "shared", "hostPath": {"path": "/shared"}}]}
MOUNT = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}


def python(name, program, **more):
    return h.pod(name, "python3", "-c", textwrap.dedent(program), image="lab.test/python:3", **more)


def test_what_any_user_writes_is_the_accounts_to_read_and_delete():
    program = """
        import os
        os.mkdir("/shared/theirs", 0o700)
        os.chown("/shared/theirs", 2002, 2002)
        os.setgroups([7]); os.setgid(2002); os.setuid(2002)
        with open(os.open("/shared/theirs/file", os.O_CREAT | os.O_WRONLY, 0o600), "w") as file:
            file.write("secret")
        print(os.getuid(), os.getgid(), os.getgroups(), os.stat("/shared/theirs").st_uid)
        print(os.access("/shared/home/lab2", os.R_OK))
    """
    assert (
        h.output_of(python("writer", program, spec=SHARED, **MOUNT))
        == "2002 2002 [7] 2002\nFalse\n"
    )
    assert (layout.SHARED / "theirs/file").stat().st_uid == layout.ACCOUNTS["lab1"]
    assert h.slurm("cat /shared/theirs/file; rm -r /shared/theirs", "lab1") == "secret"


def test_a_program_with_threads_has_its_new_user_once_it_starts_another():
    """As gosu does. Its other threads, and its parent, go on as they were."""
    program = """
        import os, subprocess, threading
        child = subprocess.check_output(["id", "-u"], user=5, text=True)
        print(child.strip(), os.getuid(), flush=True)
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        os.setgroups([3, 4]); os.setgid(998); os.setuid(999)
        try:
            os.setuid(0)
        except PermissionError:
            os.execvp("sh", ["sh", "-c", "id; stat -c %u /root; grep CapEff /proc/self/status"])
    """
    lines = h.output_of(python("threads", program)).splitlines()
    assert lines == ["5 0", "uid=999 gid=998 groups=3,4", "999", "CapEff:\t0000000000000000"]


def test_exec_is_the_containers_user_also_when_its_first_process_has_dropped_root():
    program = "import os, time; os.setuid(999); open('/dropped', 'w'); time.sleep(999)"
    h.apply(python("dropped", program, spec={"terminationGracePeriodSeconds": 0}))
    script = "test -e /dropped && id -u && grep Uid /proc/1/status && grep -ac PATH /proc/1/environ"
    assert h.until("it", lambda: h.run("exec", "dropped", "--", "sh", "-c", script))[:2] == "0\n"
    h.run("delete", "pod", "dropped")


@pytest.mark.parametrize("added", [[], ["SYS_ADMIN"]])
def test_root_can_undo_none_of_its_mounts(added):
    script = """
        umount /shared/sluice/lab1; umount -l /shared/sluice/lab1; ls /shared/sluice/lab1
        mount -o remount,rw,bind /fixed; touch /fixed/file && echo written
        mkdir /own; mount -t tmpfs tmpfs /own && echo mounted; true
    """
    mounts = [*MOUNT["volumeMounts"], {"name": "shared", "mountPath": "/fixed", "readOnly": True}]
    manifest = h.shell(
        f"undoer-{len(added)}",
        f"exec 2>/dev/null; {script}",
        spec=SHARED,
        volumeMounts=mounts,
        securityContext={"capabilities": {"add": added}},
    )
    assert h.output_of(manifest) == "mounted\n" * len(added)


def test_a_pod_that_asks_for_its_accounts_uid_is_that_account():
    own = {"runAsUser": layout.ACCOUNTS["lab1"], "runAsNonRoot": True}
    assert h.output_of(h.pod("own-id", "whoami", securityContext=own)) == "lab1\n"


def test_a_folder_of_the_image_is_renamed_whole_or_not_at_all():
    program = """
        import errno, os
        def tree(top):
            return sorted((at[len(top):], sorted(names)) for at, _, names in os.walk(top))
        before = tree("/usr/lib/python3.13/email")
        for target in ("/usr/lib/python3.13/json", "/dev/shm/email", "/no/email"):
            try:
                os.rename("/usr/lib/python3.13/email", target)
            except OSError as error:
                print(errno.errorcode[error.errno], tree("/usr/lib/python3.13/email") == before)
        os.chdir("/usr/lib")
        os.rename("python3.13/email/", "../../moved")
        left = [x for x in os.listdir("python3.13") if "email" in x or "sluice" in x]
        print(tree("/moved") == before, left)
    """
    lines = h.output_of(python("renamer", program)).splitlines()
    assert lines == ["ENOTEMPTY True", "EXDEV True", "ENOENT True", "True []"]


def test_a_process_drops_root_in_a_chroot_and_shares_a_namespace_with_its_users_others():
    """As sshd does."""
    program = """
        import os
        os.mkdir("/empty")
        for jail in ("/empty", "/", "/"):
            if not (child := os.fork()):
                os.chroot(jail); os.setresgid(9, 9, 9); os.setresuid(9, 9, 9)
                users = os.readlink("/proc/self/ns/user") if jail == "/" else ""
                print(os.getuid(), os.getegid(), os.open("/", 0), users, flush=True)
                os._exit(0)
            os.waitpid(child, 0)
    """
    jailed, first, second = h.output_of(python("jailed", program)).splitlines()
    assert (jailed, first) == ("9 9 3 ", second)


def test_what_is_written_into_a_folder_while_it_is_renamed_is_kept():
    program = """
        import itertools, os, threading
        written, top = [], "/usr/lib/python3.13"
        def write():
            try:
                for number in itertools.count():
                    open(f"{top}/new-{number}", "w").close()
                    written.append(f"new-{number}")
                    threading.Event().wait(0.002)
            except FileNotFoundError:
                pass
        (writer := threading.Thread(target=write, daemon=True)).start()
        os.rename(top, "/moved")
        writer.join(5)
        print(len(written) > 1, set(written) - set(os.listdir("/moved")), os.path.exists(top))
    """
    assert h.output_of(python("racer", program)) == "True set() False\n"
