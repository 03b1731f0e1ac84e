"""What `tune` starts. As a script, it has its own folder on the path and not the current one, whose files must not
shadow PyTorch's."""

from tunefork.importer import main

if __name__ == "__main__":
    main()
