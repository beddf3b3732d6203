def test_a_pin_is_set_listed_and_removed(reader):
    reader.environment["HERBX_PIN"] = "2468"
    with reader:
        reader.run("pin Kim")
        assert reader.run("agent pin") == "Inspectors with a PIN: Kim\n"
        assert reader.run("--remove") == "Inspectors with a PIN: none\n"
