from train_scorer.command import main

main()
