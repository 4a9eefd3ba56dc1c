from release import extras
from release.comparison import breaks, stored


def test_the_cluster_api_is_as_released():
    assert breaks(stored("cluster"), extras.cluster()) == []
