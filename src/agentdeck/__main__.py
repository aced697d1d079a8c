from agentdeck.cli.main import main

main()
