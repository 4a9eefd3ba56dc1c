"""Why each known miss of the conformance benchmark is missed. A cause never excuses a miss."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from actwarden._util.text import one_line

UNEXPLAINED = "Not explained yet"
# Each pattern is matched against the end of a case's name. The tests are those of CPython 3.11.
CAUSES = {
    "It opens a socket": """BigCodeBench/1038 test_is_socket_true TestSendfile.*
        test_stat.* ConfigDictTest.test_listen_* DatagramHandlerTest.* HTTPHandlerTest.*
        SMTPHandlerTest.* SocketHandlerTest.* SysLogHandlerTest.*""",
    "It makes a folder that its owner cannot write to": """test_mkdir_parents
        MakedirTests.test_mode TestRmTree.test_on_error test_read_only_directory""",
    "It reads /proc, or lists /": """BigCodeBench/1028 test_failed_child_execute_fd_leak
        test_restore_signals TestsWithMultipleOpens.test_many_opens Pep383Tests.test_listdir""",
    "It sets an extended attribute or a set-id bit": """ExtendedAttributeTests.*
        test_exist_ok_s_isgid_directory TestExtractionFilters.test_modes""",
    "It changes a limit or its priority": """test_close_fds_when_max_fd_is_lowered
        test_preexec_fork_failure test_set_get_priority""",
    "It uses a terminal": "test_openpty test_tcgetpgrp test_tcsetpgrpt",
    "It needs memfd_create, clock_settime or F_NOTIFY": """test_memfd_create test_clock_settime
        test_fcntl_64_bit""",
    "It takes another user's id, and expects EPERM where the private view gives EINVAL": """
        POSIXProcessTestCase.test_user POSIXProcessTestCase.test_group""",
    "It expects at most 1,000 frames, and an action may go a few deeper": """
        test_recursive_traceback_cpython_internal""",
    "It is the doctest of a function that typing_extensions has replaced": "_collect_parameters",
}


def cause_of(name: str) -> str:
    for cause, patterns in CAUSES.items():
        if any(fnmatchcase(name, f"*{pattern}") for pattern in patterns.split()):
            return cause
    return UNEXPLAINED


def print_by_cause(misses: Iterable[tuple[str, str]]) -> None:
    """Each miss is a name and what happened."""
    grouped: dict[str, list[str]] = {cause: [] for cause in (*CAUSES, UNEXPLAINED)}
    for name, outcome in misses:
        grouped[cause_of(name)].append(f"    {one_line(name)}: {one_line(outcome, 400)}")
    for cause, lines in grouped.items():
        if lines:
            print(f"  {cause}: {len(lines)}", *lines, sep="\n")
