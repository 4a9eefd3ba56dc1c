from release import extras
from release.comparison import breaks, stored


def test_the_adapters_the_routes_and_the_mcp_tools_are_as_released():
    assert breaks(stored("integrations"), extras.integrations()) == []
