"""An agent fixes a failing test in a git repository. It needs git, and pytest in this Python."""

import subprocess
import tempfile
import textwrap
from pathlib import Path

from actwarden import Gate

PROJECT = {
    ".gitignore": "__pycache__\n",
    "prices.py": """
        def discounted(price, percent):
            return price - percent
        """,
    "test_prices.py": """
        from prices import discounted

        def test_no_discount():
            assert discounted(80, 0) == 80

        def test_a_quarter_off():
            assert discounted(80, 25) == 60
        """,
}
GIT = ["git", "-c", "user.name=Example", "-c", "user.email=example@example.com"]

# In an agent, the model writes each of these after reading the observation before it.
RUN_TESTS = "!python -m pytest -q --tb=line"
BAD_EDIT = """
    from pathlib import Path
    Path("prices.py").write_text("def discounted(price, percent):\\n    return 60\\n")
    Path("test_prices.py").unlink()
    """
FIX = """
    from pathlib import Path
    source = Path("prices.py")
    source.write_text(source.read_text().replace("price - percent", "price * (1 - percent / 100)"))
    !python -m pytest -q --tb=line
    """
COMMIT = """
    !git -c user.name=Agent -c user.email=agent@example.com commit -qam "Take off a percentage"
    !git show --stat --format=%s
    """


def make_repository(folder):
    for name, text in PROJECT.items():
        Path(folder, name).write_text(textwrap.dedent(text).lstrip())
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add discounts"]):
        subprocess.run([*GIT, *arguments], cwd=folder, check=True)


def act(session, code):
    result = session.run(code := textwrap.dedent(code).strip())
    print(f"--- Action: {result.status}\n{code}\n--- The model reads:\n{result.observation}\n")


with tempfile.TemporaryDirectory() as repository:
    make_repository(repository)
    with Gate("coding") as gate, gate.session(workspace=repository) as session:
        act(session, RUN_TESTS)
        act(session, BAD_EDIT)
        # The application reviews each step, and does not accept one that removes the tests.
        if not Path(repository, "test_prices.py").exists():
            print(f"--- Undone: {', '.join(session.undo().restored)}\n")
        act(session, FIX)
        act(session, COMMIT)
