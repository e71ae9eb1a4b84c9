"""Everything around a measurement: its settings, its folder, its supervised process, and sweeps of them."""
