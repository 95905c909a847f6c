package objectstore

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// LocationFix says how a location is written.
const LocationFix = "write a path, s3://bucket/prefix, gs://bucket/prefix or " +
	"abfss://container@account.dfs.core.windows.net/prefix; for a store like S3, set s3.endpoint under properties"

// address is a location in a bucket. Nothing in it is escaped.
type address struct {
	// service is nil where the scheme is of no store that is known.
	service *service

	// authority is the bucket, or in Azure container@host.
	authority string

	key string
}

func split(location string) address {
	scheme, rest, ok := strings.Cut(location, "://")
	if !ok {
		return address{}
	}
	var a address
	a.authority, a.key, _ = strings.Cut(rest, "/")
	switch scheme {
	case "s3", "s3a", "s3n": // Hadoop's engines write the last two.
		a.service = &s3Service
	case "gs":
		a.service = &gcsService
	case "abfs", "abfss", "wasb", "wasbs":
		a.service = &azureService
	}
	return a
}

// IsRemote reports whether a location is in S3, GCS or Azure.
func IsRemote(location string) bool { return split(location).service != nil }

// IsLocal reports whether a location is a file: URL or an absolute path.
func IsLocal(location string) bool {
	return strings.HasPrefix(location, "file:") || filepath.IsAbs(location)
}

// IsReachable reports whether a FileIO knows the kind of store that a location is in.
func IsReachable(location string) bool { return IsLocal(location) || IsRemote(location) }

var (
	plainBucket    = regexp.MustCompile(`^[^:@]+$`)
	azureContainer = regexp.MustCompile(`^[^:@]+@[^:@.]+\.[^:@]+$`)
)

// CheckLocation says what is wrong with a remote location, without showing it. Its problem is empty if nothing is.
func CheckLocation(location string) (problem, fix string) {
	a := split(location)
	if a.service.authority.MatchString(a.authority) && !strings.ContainsAny(location, "?#") {
		return "", ""
	}
	return "is not " + a.service.form, "name the bucket alone, and give an endpoint and keys under properties"
}

// LocationOf returns the location of an absolute path. Engines do not unescape
// locations, but they cut a URL at ? or #, so such a path goes without a scheme.
func LocationOf(path string) string {
	if strings.ContainsAny(path, "?#") {
		return filepath.ToSlash(path)
	}
	return "file://" + filepath.ToSlash(path)
}

// PathOf returns the path of a local location.
func PathOf(location string) string {
	return filepath.Clean(filepath.FromSlash(strings.TrimPrefix(strings.TrimPrefix(location, "file:"), "//")))
}

// FolderOf is path.Dir without the cleaning, which would damage a scheme.
func FolderOf(location string) string { return location[:max(0, strings.LastIndexByte(location, '/'))] }

// SameFolder reports whether two locations are one folder, however they are spelled. It follows symbolic links, and
// opens nothing.
func SameFolder(a, b string) bool {
	if !IsLocal(a) || !IsLocal(b) {
		return a == b || IsRemote(a) && split(a).canonical() == split(b).canonical()
	}
	if PathOf(a) == PathOf(b) {
		return true
	}
	first, firstErr := os.Stat(PathOf(a))
	second, secondErr := os.Stat(PathOf(b))
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// canonical returns the one spelling of an address. Azure has two host names for each account.
func (a address) canonical() address {
	a.key = strings.TrimRight(a.key, "/")
	if a.service == &azureService {
		a.authority = strings.Replace(a.authority, ".dfs.", ".blob.", 1)
	}
	return a
}
