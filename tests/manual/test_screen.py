def test_a_pin_is_set_listed_and_removed(reader):
    with reader:
        reader.run("pin Kim", answers="2468\n2468\n")
        assert reader.run("agent pin") == "Inspectors with a PIN: Kim\n"
        assert reader.run("--remove") == "Inspectors with a PIN: none\n"
