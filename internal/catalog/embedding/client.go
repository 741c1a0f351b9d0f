package embedding

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/plumbing/cache"
)

const (
	// MaxBatch is small, since a local server answers no query while it works on a batch.
	MaxBatch = 16
	// maxAnswerBytes is for each text, and allows for numbers that are indented and written in full.
	maxAnswerBytes = 64 * maxDimensions
)

// Options configure a client. Key and Timeout may be zero.
type Options struct {
	// URL is the API's base, such as https://HOST/v1, or the endpoint itself.
	URL        *url.URL
	Model, Key string
	// Timeout is the longest that a search waits.
	Timeout time.Duration
	HTTP    *http.Client
	Log     *zap.Logger
}

// Client asks one endpoint for one model's vectors. It is safe for concurrent use.
type Client struct {
	options Options
	queries *cache.Cache[queryKey, Vector]
	// tenants holds a *tenantState by name.
	tenants sync.Map
}

// NewClient makes no request.
func NewClient(options Options) *Client {
	options.Timeout = cmp.Or(options.Timeout, defaultTimeout)
	if path.Base(options.URL.Path) != "embeddings" {
		options.URL = options.URL.JoinPath("embeddings")
	}
	return &Client{options: options, queries: cache.New[queryKey](queryCacheBytes, weighQuery)}
}

// Model is the name that vectors are stored under.
func (c *Client) Model() string { return c.options.Model }

// Embed returns a vector for each of up to MaxBatch texts. The error is for the operator.
// It holds nothing of the URL's path or the answer's body, which may repeat a key or a text.
func (c *Client) Embed(ctx context.Context, texts []string) ([]Vector, error) {
	body, err := json.Marshal(map[string]any{"model": c.options.Model, "input": texts, "encoding_format": "float"})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.options.URL.String(), bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the URL is malformed: check embeddings.url")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "skilld")
	if c.options.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.options.Key)
	}
	response, err := c.options.HTTP.Do(request)
	if err != nil {
		return nil, fmt.Errorf("no answer: %w", errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	switch status := response.StatusCode; status {
	case http.StatusOK:
		return readVectors(response.Body, len(texts))
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, fmt.Errorf("HTTP %d: check embeddings.key_file or embeddings.key_env", status)
	case http.StatusNotFound:
		return nil, fmt.Errorf("HTTP %d: check embeddings.url, which often ends in /v1, and embeddings.model", status)
	default:
		return nil, fmt.Errorf("HTTP %d: see the endpoint's own log", status)
	}
}

func readVectors(body io.Reader, count int) ([]Vector, error) {
	var answer struct {
		Data []struct {
			Index     *int      `json:"index"`
			Embedding []float32 `json:"embedding"`
		} `json:"data"`
	}
	if err := json.NewDecoder(io.LimitReader(body, int64(count)*maxAnswerBytes)).Decode(&answer); err != nil {
		return nil, fmt.Errorf("the answer is not a list of vectors: %w", err)
	}
	if len(answer.Data) != count {
		return nil, fmt.Errorf("the answer has %d vectors for %d texts", len(answer.Data), count)
	}
	vectors := make([]Vector, count)
	for i, item := range answer.Data {
		if item.Index != nil {
			i = *item.Index
		}
		vector := quantize(item.Embedding)
		switch {
		case i < 0 || i >= count || vectors[i].values != nil:
			return nil, fmt.Errorf("the answer's index %d is out of range or repeated", i)
		case len(item.Embedding) > maxDimensions:
			return nil, fmt.Errorf("the vectors have over %d dimensions: choose a smaller model", maxDimensions)
		case vector.length == 0:
			return nil, errors.New("the answer has a vector that is empty or zero")
		}
		vectors[i] = vector
	}
	return vectors, nil
}
