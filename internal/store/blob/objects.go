package blob

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

// Objects is a place for named files that all replicas reach, such as a bucket. A name is a
// folder, a slash and a file, and is written at most once. An object that is not there is
// fs.ErrNotExist, and no other error may be. A call that makes no progress must end by itself.
type Objects interface {
	// Put returns once the object is durable. After an error, any part of it may exist.
	Put(ctx context.Context, name string, content *io.SectionReader) error
	// Get returns an error of to as it is.
	Get(ctx context.Context, name string, to io.Writer) error
	Size(ctx context.Context, name string) (int64, error)
	// Delete succeeds for an object that is not there.
	Delete(ctx context.Context, name string) error
}

// Object is one upload of a blob, as the [Index] lists it.
type Object struct {
	Hash filetree.Hash
	// Upload identifies the commit that wrote it, and is never used again.
	Upload string
	Size   int64
	State  State
	// Version grows whenever a writer comes to rely on the object.
	Version int64
}

// State is a step in an object's life. An object only moves down this list.
type State string

// The states, which are stored.
const (
	// Writing is an object that may be absent or incomplete.
	Writing State = "writing"
	// Stored is an object that is durable.
	Stored State = "stored"
	// Suspect is an object that was found missing or damaged. Readers may try it, and writers replace it.
	Suspect State = "suspect"
	// Garbage is an object that nobody may use, and that anybody may delete at any time.
	Garbage State = "garbage"
)

// Index is the database's list of one store's objects. It alone says which blobs exist. Each
// method that changes it is one durable transaction.
type Index interface {
	// Find returns a Stored or else a Suspect object for each of the blobs that has one.
	Find(ctx context.Context, hashes []filetree.Hash) (map[filetree.Hash]Object, error)
	All(ctx context.Context) ([]Object, error)
	// Claim raises the version of the Stored objects that have the wanted hashes, and returns them.
	// It lists the other wanted objects as Writing.
	Claim(ctx context.Context, wanted []Object) (stored map[filetree.Hash]Object, err error)
	// Publish makes Writing objects of one upload Stored, and the earlier ones of their blobs Garbage.
	// If any is no longer Writing, it changes nothing and returns false.
	Publish(ctx context.Context, written []Object) (ok bool, err error)
	// Distrust makes a Stored object Suspect.
	Distrust(ctx context.Context, object Object) error
	// Condemn makes Garbage of the objects whose version is still the same, and returns those.
	Condemn(ctx context.Context, objects []Object) ([]Object, error)
	// Forget drops objects that have been deleted.
	Forget(ctx context.Context, objects []Object) error
}

// errLost is for a blob that shared storage does not have.
var errLost = fmt.Errorf("not in the blob store: %w", fs.ErrNotExist)

// classify gives an error of Objects its meaning for a caller, who is not told where the objects are.
func classify(err error) error {
	_, classified := errors.AsType[*fault.Error](err)
	switch {
	case err == nil, classified:
		return err
	case errors.Is(err, fs.ErrNotExist):
		return errLost
	}
	return fault.New(fault.StoreUnavailable,
		"the daemon cannot use its blob store just now: try again, and tell the operator if that lasts").
		Retry(time.Second).Because(err)
}

// Probe checks that objects can be written, read and deleted, and that a missing one shows as such.
func Probe(ctx context.Context, objects Objects) error {
	name, content := "probes/"+rand.Text(), rand.Text()
	section := io.NewSectionReader(strings.NewReader(content), 0, int64(len(content)))
	if err := objects.Put(ctx, name, section); err != nil {
		return fmt.Errorf("cannot write: %w", err)
	}
	var read strings.Builder
	readErr := objects.Get(ctx, name, &read)
	if err := objects.Delete(ctx, name); err != nil {
		return fmt.Errorf("cannot delete: %w", err)
	}
	if readErr != nil {
		return fmt.Errorf("cannot read: %w", readErr)
	}
	if read.String() != content {
		return errors.New("it did not return what was written")
	}
	if _, err := objects.Size(ctx, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot tell that an object is missing, which in S3 takes s3:ListBucket: %w", err)
	}
	return nil
}

// PutMark adds an empty object, by which [HasMark] tells these objects from others.
func PutMark(ctx context.Context, objects Objects, mark string) error {
	return classify(objects.Put(ctx, "marks/"+mark, io.NewSectionReader(strings.NewReader(""), 0, 0)))
}

// HasMark reports whether [PutMark] added a mark to these objects.
func HasMark(ctx context.Context, objects Objects, mark string) (bool, error) {
	_, err := objects.Size(ctx, "marks/"+mark)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, classify(err)
}
