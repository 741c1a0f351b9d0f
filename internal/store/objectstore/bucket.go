package objectstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
)

const (
	// maxStall is how long a request, with its retries, may go without moving a byte.
	maxStall = 15 * time.Second
	// maxAttempts rides out a dropped connection or a "slow down", but not an outage.
	maxAttempts = 4
	// partBytes is the size above which an object is uploaded in parts.
	partBytes          = 256 << 20
	maxIdleConnections = 64
)

// bucket keeps objects under a prefix in an S3-compatible bucket.
type bucket struct {
	client       *minio.Core
	transport    *http.Transport
	name, prefix string
	maxStall     time.Duration
	partBytes    int64
}

func openBucket(at Location) (*bucket, error) {
	given := cmp.Or(at.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"))
	endpoint, err := parseEndpoint(cmp.Or(given, "https://s3.amazonaws.com"))
	if err != nil {
		return nil, fmt.Errorf("AWS_ENDPOINT_URL: %w", err)
	}
	options := &minio.Options{
		Secure: endpoint.Scheme == "https", MaxRetries: maxAttempts,
		// With no region, the library asks the server for the bucket's.
		Region: cmp.Or(at.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	}
	if at.PathStyle {
		options.BucketLookup = minio.BucketLookupPath
	}
	if options.Creds, err = findCredentials(); err != nil {
		return nil, err
	}
	transport, err := minio.DefaultTransport(options.Secure)
	if err != nil {
		return nil, err
	}
	transport.MaxIdleConnsPerHost, options.Transport = maxIdleConnections, transport
	client, err := minio.NewCore(endpoint.Host, options)
	return &bucket{
		client: client, transport: transport, name: at.Bucket, prefix: at.Prefix,
		maxStall: maxStall, partBytes: partBytes,
	}, err
}

// findCredentials uses only what the environment names. Left to itself, the library would go on to
// ask the node's metadata service, and so act with the whole node's role.
func findCredentials() (*credentials.Credentials, error) {
	switch {
	case os.Getenv("AWS_ACCESS_KEY_ID") != "" && os.Getenv("AWS_SECRET_ACCESS_KEY") != "":
		return credentials.NewEnvAWS(), nil
	case cmp.Or(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"), os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI"),
		os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")) != "":
		return credentials.New(&credentials.IAM{Client: &http.Client{Timeout: maxStall}}), nil
	case cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), os.Getenv("AWS_PROFILE")) != "":
		return credentials.NewFileAWSCredentials("", ""), nil
	}
	return nil, errors.New(
		"no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the pod an identity")
}

func (b *bucket) Close() { b.transport.CloseIdleConnections() }

// request runs a request on an object, and ends it once it has not called progress for too long.
func (b *bucket) request(
	ctx context.Context, name string, run func(ctx context.Context, key string, progress func()) error,
) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(b.maxStall, func() { cancel(fmt.Errorf("the bucket did not answer for %s", b.maxStall)) })
	defer stall.Stop()
	err := run(ctx, path.Join(b.prefix, name), func() { stall.Reset(b.maxStall) })
	switch code := minio.ToErrorResponse(err).Code; {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case code == minio.NoSuchKey:
		return fs.ErrNotExist
	case code != "":
		return fmt.Errorf("%s: %w", code, err)
	case errors.Is(err, fs.ErrNotExist):
		// What is missing is a file of credentials.
		return errors.New(err.Error())
	}
	return err
}

func (b *bucket) Put(ctx context.Context, name string, content *io.SectionReader) error {
	return b.request(ctx, name, func(ctx context.Context, key string, progress func()) error {
		_, err := b.client.Client.PutObject(ctx, b.name, key, content, content.Size(), minio.PutObjectOptions{
			// The server checks the MD5, for which the library would hold a part in memory. Not every
			// server takes the signed chunks that are its alternative.
			SendContentMd5: content.Size() <= b.partBytes, DisableContentSha256: true, PartSize: uint64(b.partBytes),
			Progress: iofunc.Reader(func(sent []byte) (int, error) {
				progress()
				return len(sent), nil
			}),
		})
		return err
	})
}

func (b *bucket) Get(ctx context.Context, name string, to io.Writer) error {
	return b.request(ctx, name, func(ctx context.Context, key string, progress func()) error {
		body, _, _, err := b.client.GetObject(ctx, b.name, key, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer body.Close()
		_, err = filetree.Copy(to, iofunc.Reader(func(buffer []byte) (int, error) {
			progress()
			return body.Read(buffer)
		}))
		return err
	})
}

func (b *bucket) Size(ctx context.Context, name string) (size int64, err error) {
	err = b.request(ctx, name, func(ctx context.Context, key string, _ func()) error {
		info, err := b.client.StatObject(ctx, b.name, key, minio.StatObjectOptions{})
		size = info.Size
		return err
	})
	return size, err
}

func (b *bucket) Delete(ctx context.Context, name string) error {
	err := b.request(ctx, name, func(ctx context.Context, key string, _ func()) error {
		return b.client.RemoveObject(ctx, b.name, key, minio.RemoveObjectOptions{})
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
