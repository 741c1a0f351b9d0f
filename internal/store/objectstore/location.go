// Package objectstore owns the places where replicas share blobs: an S3-compatible bucket, and a
// folder that all of them mount. Each implements [blob.Objects].
package objectstore

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/skilld/skilld/internal/store/blob"
)

// Location is a parsed value of store.blobs. It holds no credential.
type Location struct {
	// Folder is set for a shared folder, and Bucket otherwise.
	Folder string

	Bucket, Prefix string
	// Endpoint and Region are empty unless the URL gives them.
	Endpoint, Region string
	// PathStyle puts the bucket in a request's path, even at a host that is known to take it in its name.
	PathStyle bool
}

// Parse reads s3://bucket/prefix?endpoint=URL&region=NAME or file:///folder. Its errors do not
// quote the text, which may hold a password by mistake.
func Parse(text string) (Location, error) {
	parsed, err := url.Parse(text)
	switch {
	case err != nil || parsed.Scheme != "s3" && parsed.Scheme != "file":
		return Location{}, errors.New("expected s3://BUCKET/PREFIX or file:///FOLDER")
	case parsed.User != nil:
		return Location{}, errors.New("takes no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case parsed.Fragment != "":
		return Location{}, errors.New("write a # as %23")
	case parsed.Scheme == "s3":
		return parseBucket(parsed)
	case parsed.Host != "" || !path.IsAbs(parsed.Path) || parsed.RawQuery != "":
		return Location{}, errors.New("expected only an absolute path after file://, as in file:///mnt/skilld")
	}
	return Location{Folder: path.Clean(parsed.Path)}, nil
}

func parseBucket(parsed *url.URL) (Location, error) {
	at := Location{Bucket: parsed.Host, Prefix: strings.Trim(path.Clean("/"+parsed.Path), "/")}
	if s3utils.CheckValidBucketName(at.Bucket) != nil || parsed.Port() != "" {
		return at, errors.New("expected a bucket's name after s3://; a server's address goes in ?endpoint=https://HOST")
	}
	options, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return at, errors.New("cannot read what follows the ?: write it like ?endpoint=https://HOST&region=NAME")
	}
	for name := range options {
		switch value := options.Get(name); name {
		case "endpoint":
			at.Endpoint = value
			_, err = parseEndpoint(value)
		case "region":
			at.Region = value
		case "use_path_style":
			if at.PathStyle, err = strconv.ParseBool(value); err != nil {
				err = errors.New("use_path_style is neither true nor false")
			}
		default:
			err = fmt.Errorf("%.40q is not known: the options are endpoint, region and use_path_style", name)
		}
		if err != nil {
			return at, err
		}
	}
	return at, nil
}

func parseEndpoint(text string) (*url.URL, error) {
	parsed, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" ||
		parsed.User != nil || parsed.Path != "" || parsed.RawQuery != "" {
		return nil, errors.New("expected an endpoint like https://HOST or http://HOST:PORT, and nothing more")
	}
	return parsed, nil
}

// String names the place for the operator.
func (l Location) String() string {
	if l.Folder != "" {
		return "file://" + l.Folder
	}
	return "s3://" + path.Join(l.Bucket, l.Prefix)
}

// Store is an open location.
type Store interface {
	blob.Objects
	// Close ends idle connections.
	Close()
}

// Open connects to a location, and checks that it can be used.
func Open(ctx context.Context, at Location) (store Store, err error) {
	if at.Folder != "" {
		store, err = openFolder(at.Folder)
	} else {
		store, err = openBucket(at)
	}
	if err == nil {
		if err = blob.Probe(ctx, store); err != nil {
			store.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("store.blobs: %s: %w", at, err)
	}
	return store, nil
}
