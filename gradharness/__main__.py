from gradharness.cli import main

main(prog_name="gradharness")
