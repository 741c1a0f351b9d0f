package database

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/disk"
)

func realPath(dir string) (string, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

// lock locks the folder itself, so there is no lock file to write, to go stale
// or to be deleted by hand.
func lock(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = fmt.Errorf("%w: stop it, or give this one its own --data-dir", ErrLocked)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func unlock(lock *os.File) error {
	// A child between fork and exec shares the descriptor, so closing is not enough.
	return errors.Join(syscall.Flock(int(lock.Fd()), syscall.LOCK_UN), lock.Close())
}

func ensureInstance(dir string) (string, error) {
	id, err := Instance(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return id, err
	}
	if err := disk.Replace(filepath.Join(dir, instanceName), []byte(rand.Text()+"\n")); err != nil {
		return "", err
	}
	return Instance(dir)
}

// Instance reads Folder.Instance without opening the folder, which may be in use.
func Instance(dir string) (string, error) {
	dir, err := realPath(dir)
	if err != nil {
		return "", err
	}
	seed, err := os.ReadFile(filepath.Join(dir, instanceName))
	// With the path mixed in, a daemon on a copied folder does not take the
	// original's containers for its own.
	return filetree.HashOf(append(seed, dir...)).Hex()[:16], err
}
