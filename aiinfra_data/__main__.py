from aiinfra_data.cli import main

main(prog_name="aiinfra")
