from handspan.cli import main

main(prog_name="handspan")
