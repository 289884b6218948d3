def test_a_report_ranks_the_schemes_by_divergence(tiny_run):
    rows = {row["name"]: row for row in tiny_run[2]["variants"]}
    assert rows["float"]["kl_millinats"] is None
    assert 0 < rows["w8a8"]["kl_millinats"] < rows["w4a16"]["kl_millinats"]
    assert rows["w8a8"]["top1_agreement"] > 95 and rows["w8a8"]["forced_tokens"] > 50
