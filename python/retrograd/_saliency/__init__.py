"""`retrograd saliency`: which pixels of a photo a classifier's answer depends on."""
