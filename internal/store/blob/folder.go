package blob

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/skilld/skilld/internal/filetree"
)

// bytesPerCommit bounds the room that CommitFolder's staged files take.
const bytesPerCommit = 256 << 20

// InFolder lists the blobs in a blob folder, which may be another store's, and need not exist.
func InFolder(ctx context.Context, dir string) Live {
	return func(keep func(filetree.Hash)) error {
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return local{dir: dir}.each(ctx, func(hash filetree.Hash) error {
			keep(hash)
			return nil
		})
	}
}

// CommitFolder puts and commits every blob in a blob folder, which it only reads. A damaged
// one is stored under the hash that it now has, so Verify finds the right one missing.
func (b *Batch) CommitFolder(ctx context.Context, dir string) (total Usage, err error) {
	hashes, err := liveSet(InFolder(ctx, dir))
	if err != nil {
		return total, err
	}
	var staged int64
	for hash := range hashes {
		file, err := local{dir: dir}.open(hash)
		if err != nil {
			return total, err
		}
		_, size, err := b.Put(file)
		if err = errors.Join(err, file.Close(), context.Cause(ctx)); err != nil {
			return total, err
		}
		total.add(size)
		if staged += size; staged >= bytesPerCommit || len(b.staged) >= objectsPerStep {
			if staged, err = 0, b.Commit(); err != nil {
				return total, err
			}
		}
	}
	return total, b.Commit()
}
