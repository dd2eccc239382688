import sysconfig

from tutorial import follow


def test_each_step_prints_what_the_page_shows(live):
    follow(live, sysconfig.get_path("scripts"))
