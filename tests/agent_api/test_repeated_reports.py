def test_a_taint_report_that_is_sent_again_counts_once(instance):
    key = instance.agent("version: 1\nid: repeated-reports\nrules: []\n")

    def report(report_id):
        body = {"level": "low", "source": "a page", "suspicious": 1, "id": report_id}
        return instance.api(key, "POST", "sessions/s/taint", body).json()["level"]

    assert [report(each) for each in "ababc"] == ["low", "low", "low", "low", "high"]
