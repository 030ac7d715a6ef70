from i2_hf.cli import main

main()
