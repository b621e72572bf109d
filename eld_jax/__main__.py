from eld_jax.cli.main import main

main()
