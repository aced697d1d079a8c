def pytest_addoption(parser):
    parser.addoption("--laps", type=int, default=1, help="repeat the seeded kills, each time with new seeds")


def pytest_generate_tests(metafunc):
    if "lap" in metafunc.fixturenames:
        metafunc.parametrize("lap", range(metafunc.config.getoption("laps", 1)), ids="lap{}".format)
