from espnet_speechgpt.cluster import local


def test_one_failed_job_fails_the_array_and_names_its_log(tmp_path, capsys):
    command = ["echo", "$HOME; job N", "&&", "test", "N", "!=", "2"]
    assert local.main(["--gpu", "0", "N=1:3", f"{tmp_path}/N.log", *command]) == 1
    assert capsys.readouterr().err == f"a job failed: see {tmp_path}/2.log\n"
    assert (tmp_path / "3.log").read_text().splitlines()[1] == "$HOME; job 3"
    assert local.main([f"{tmp_path}/one.log", "true"]) == 0
