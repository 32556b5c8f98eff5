from raypipe.cli.main import main

raise SystemExit(main())
