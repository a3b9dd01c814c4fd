from tests.support.subjects import no_other_tests_tools  # noqa: F401
