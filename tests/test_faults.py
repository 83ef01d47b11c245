from tests.faults import FaultRun, assert_one_result_each


def test_each_series_ends_with_one_set_of_results_whatever_breaks(tmp_path):
    run = FaultRun(tmp_path, seed=0, series=16, kills=5)
    assert_one_result_each(run, run.run())
