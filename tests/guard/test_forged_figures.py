"""A worker chooses neither a figure's name, nor a type outside the set, nor how much comes back."""

import pytest

from support import rules

PNG = b"\x89PNG\r\n\x1a\n"


def forged(session, figures):
    return session.run(
        "from actwarden.runtime_guard.wire.messages import Figure\n"
        "from actwarden.runtime_guard.worker.compat import pending_figures\n"
        f"pending_figures.take = lambda: tuple(Figure(*each) for each in {figures})"
    )


@pytest.mark.parametrize(
    "figures",
    [
        "[('application/x-sh', b'a')]",
        "[('text/html\\r\\nA: b', b'a')]",
        "[('text/html', b'a')] * 101",
    ],
)
def test_a_figure_of_another_type_or_one_too_many_ends_the_worker(open_session, figures):
    result = forged(open_session(), figures)
    assert (result.status, result.artifacts) == ("crashed", ())


def test_a_page_cannot_pass_for_an_image(open_session):
    claims = [(f"image/{kind}", b"<script>") for kind in ("png", "jpeg", "gif", "webp")]
    result = forged(open_session(), [*claims, ("application/pdf", b"<p>"), ("image/png", PNG)])
    assert [(each.name, each.data) for each in result.artifacts] == [("figure-1.png", PNG)]


def test_figures_are_held_to_the_budget_for_artifacts(open_session):
    session = open_session("budgets.action.artifacts = '1KiB'")
    result = forged(session, "[('text/html', b'a' * 600)] * 2")
    assert (len(result.artifacts), rules(result)) == (1, ["budgets.action.artifacts"])
