from ptile.errors import Location


def test_a_place_shows_its_column_and_function_where_they_are_known(tmp_path):
    source = tmp_path / "k.cpp"
    source.write_text("  TADD(a, b, c);\n  step<half>();\n")
    place = Location(str(source), 1, Location(str(source), 2), column=3, function="step<half>")
    assert place.describe() == [
        f"  {source}:1:3 in step<half>  TADD(a, b, c);",
        f"    called from {source}:2  step<half>();",
    ]
