package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"go.yaml.in/yaml/v3"
)

const day = 24 * time.Hour

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)
	packageNames = regexp.MustCompile(`^@?[\w.*/-]{1,214}$`)
	leadingDays  = regexp.MustCompile(`^([0-9]{1,4}(?:\.[0-9]+)?)d([0-9].*)?$`)
)

// one reads a single value into target.
func one[T any](target *T, parse func(string) (T, error)) reader {
	return func(v value) {
		switch {
		case v.node.Kind != yaml.ScalarNode:
			v.fail("expected a single value, not a list or keys")
		case isNull(v.node) || strings.TrimSpace(v.node.Value) == "":
			v.fail("has no value: give one, or remove the key")
		default:
			if parsed, err := parse(strings.TrimSpace(v.node.Value)); v.accept(err) {
				*target = parsed
			}
		}
	}
}

// many reads a list into target, which is then not nil even if it is empty.
func many[T any](target *[]T, parse func(string) (T, error)) reader {
	return func(v value) {
		*target = []T{}
		v.items(func(item value) {
			var parsed T
			one(&parsed, parse)(item)
			*target = append(*target, parsed)
		})
	}
}

func text(s string) (string, error) { return s, nil }

func oneOf(choices ...string) func(string) (string, error) {
	return func(s string) (string, error) {
		if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, s) }); i >= 0 {
			return choices[i], nil
		}
		return "", fmt.Errorf("%.80q is not known: %s", s, suggest(s, choices))
	}
}

func boolean(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%.80q is neither true nor false", s)
}

func atLeast[T int | int64](least T) func(string) (T, error) {
	return func(s string) (T, error) {
		n, err := strconv.ParseInt(strings.ReplaceAll(s, "_", ""), 10, 32)
		if err != nil || T(n) < least {
			return 0, fmt.Errorf("%.80q is not a whole number from %d to %d", s, least, math.MaxInt32)
		}
		return T(n), nil
	}
}

func positive(s string) (float64, error) {
	n, err := strconv.ParseFloat(s, 64)
	if err != nil || math.IsNaN(n) || n < 1e-6 || n > 1e9 {
		return 0, fmt.Errorf("%.80q is not a number from 0.000001 to 1000000000: write it like 0.5 or 2", s)
	}
	return n, nil
}

// size reads every unit as a power of 1024, as Docker does for memory.
func size(s string) (int64, error) {
	if strings.HasSuffix(s, "i") {
		s += "B"
	}
	n, err := units.RAMInBytes(s)
	if err != nil || n <= 0 || n > 1<<60 {
		return 0, fmt.Errorf("%.80q is not a size above zero: write it like 512MiB or 2GiB", s)
	}
	return n, nil
}

// duration reads what time.ParseDuration does, after an optional number of days.
func duration(s string) (time.Duration, error) {
	var days float64
	rest := strings.ReplaceAll(s, " ", "")
	if parts := leadingDays.FindStringSubmatch(rest); parts != nil {
		days, _ = strconv.ParseFloat(parts[1], 64) // The pattern admits only numbers.
		rest = "0s" + parts[2]
	}
	d, err := time.ParseDuration(rest)
	d += time.Duration(days * float64(day))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%.80q is not a duration above zero: write it with a unit, like 30s, 10m, 2h or 7d", s)
	}
	return d, nil
}

// variable does not quote its input, since NAME=value is a likely mistake.
func variable(s string) (string, error) {
	if !variableName.MatchString(s) {
		return "", errors.New("expected only a variable's name: use letters, digits and underscores, and no digit first")
	}
	return s, nil
}

func namePattern(s string) (string, error) {
	if !packageNames.MatchString(s) {
		return "", errors.New("expected a package's name with no version, in which * stands for any text")
	}
	return s, nil
}

// webURL does not quote its input, which may hold a password.
func webURL(s string) (*url.URL, error) {
	parsed, err := url.Parse(s)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, errors.New("expected a URL that begins with https:// or http://")
	}
	return parsed, nil
}

func webURLText(s string) (string, error) {
	_, err := webURL(s)
	return s, err
}

func origin(s string) (string, error) {
	parsed, err := url.Parse(s)
	if err != nil || parsed.Scheme == "" || parsed.Host == "" || strings.Trim(parsed.Path, "/") != "" {
		return "", fmt.Errorf("%.200q is not an origin: write it like https://app.example.com", s)
	}
	return parsed.Scheme + "://" + strings.ToLower(parsed.Host), nil
}

// path expands ~/, and takes a relative path to start from the configuration's folder.
func (d *decoder) path(s string) (string, error) {
	if d.stored && !strings.HasPrefix(s, "/") {
		return "", errors.New("outside the configuration file a path must be absolute")
	}
	if rest, ok := strings.CutPrefix(s, "~/"); ok {
		home, err := os.UserHomeDir()
		return absolute(rest, home), err
	}
	return absolute(s, d.dir), nil
}

func (d *decoder) existingFile(s string) (string, error) {
	path, err := d.path(s)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return "", fmt.Errorf("found no file at %s: a relative path starts from the configuration's folder", path)
	}
	return path, nil
}

// program leaves a bare name to be looked up on PATH.
func (d *decoder) program(s string) (string, error) {
	if !strings.Contains(s, "/") {
		return s, nil
	}
	return d.path(s)
}

func (d *decoder) address(s string) (Address, error) { return ParseAddress(s, d.dir) }
