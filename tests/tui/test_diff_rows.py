import io

from agentdeck.tui.panes.review.diff_rows import HUNK, NOTE, DiffRow, DiffRows


def test_rows_are_right_across_blocks_and_after_a_very_long_line():
    patch = ["diff --git a/f b/f", "--- a/f", "+++ b/f"]
    expected = []
    for start in (1, 50_000):
        patch.append(f"@@ -{start},20000 +{start},20000 @@")
        expected.append(DiffRow(HUNK, 0, patch[-1]))
        for count in range(30_000):
            sign, text = " -+"[count % 3], f"line {count}" if count != 15_000 else "x" * 200_000
            patch.append(sign + text)
            number = start + count // 3 * 2 + (sign != " ")
            expected.append(DiffRow(sign, number, text if len(text) < 100 else f"{text[:1999]}…"))
    patch.append("\\ No newline at end of file")
    expected.append(DiffRow(NOTE, 0, "No newline at end of file"))
    rows = DiffRows(io.BytesIO("\n".join([*patch, ""]).encode()))
    assert [rows[index] for index in range(len(rows))] == expected
    assert (list(rows.hunks), rows.highest_number) == ([0, 30_001], 69_999)
