"""The commands' shared work: analyse, plan fixes, verify them and write them."""
