from goodfast.cli import main

main()
