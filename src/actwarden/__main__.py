from actwarden.cli import main

main()
