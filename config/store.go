package config

import (
	"strings"

	"github.com/varve-cdc/varve/internal/objectstore"
)

// folderOrS3 is folder for an option that may also be an s3:// URL.
func (v value) folderOrS3() string {
	text, ok := v.text()
	switch bucket, _ := objectstore.SplitS3(text); {
	case !ok:
	case !strings.Contains(text, "://") || strings.HasPrefix(text, "file:///"):
		return v.folder("")
	case !objectstore.IsS3(text):
		v.refuse("is neither a folder nor in S3", "write a path, or s3://bucket/prefix; for a store like S3, set s3.endpoint under properties")
	case bucket == "" || strings.ContainsAny(bucket, ":@") || strings.ContainsAny(text, "?#"):
		v.refuse("is not s3://bucket/prefix", "name the bucket alone, and give an endpoint and keys under properties")
	}
	return strings.TrimRight(text, "/")
}

// storeProperties reads those of S3, and any others that are named. It shows no value, since some are secrets.
func (v value) storeProperties(others ...string) map[string]string {
	s, properties := v.section(), map[string]string{}
	for _, name := range append(objectstore.Properties(), others...) {
		property := s.get(name)
		if text, ok := property.text(); ok {
			properties[name] = text
			if problem := objectstore.CheckProperty(name, text); problem != "" {
				v.loader.report(property.line, name+" "+problem, "correct it")
			}
		}
	}
	s.finish()
	if len(properties) == 0 {
		return nil
	}
	return properties
}
