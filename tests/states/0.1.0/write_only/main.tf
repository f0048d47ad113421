# A throwaway key, which protects nothing.
resource "haproxy_certificate" "it" {
  name                   = "throwaway.pem"
  certificate            = "-----BEGIN CERTIFICATE-----\nMIIBmTCCAR6gAwIBAgIUBWDGpvyOt0a2K6jbsPKDY0UN1bQwCgYIKoZIzj0EAwMw\nETEPMA0GA1UEAwwGbWlkZGxlMCAXDTc1MDEwMTAwMDAwMFoYDzIwOTAwMTAxMDAw\nMDAwWjAhMR8wHQYDVQQDDBZ0aHJvd2F3YXkuZXhhbXBsZS50ZXN0MHYwEAYHKoZI\nzj0CAQYFK4EEACIDYgAEEUVr6jQyJbaZRTJ+YKxFMH1Pb31T53vryTY5mYVG+rZ5\nSQnIZi4ZoblOrtUtMlIDLEik8ebzSbjoniDZv3cH59HJ+kHBCSYSnkOOXyIsSJQO\nXT3N+RHeEoiOTZFPNgKJoyUwIzAhBgNVHREEGjAYghZ0aHJvd2F3YXkuZXhhbXBs\nZS50ZXN0MAoGCCqGSM49BAMDA2kAMGYCMQCEue5NeMYAj23mmSh5IxG5UlIlz4wb\nCnO/BmUr483NBm3/iNWC3mSSDLx+5IBq4AACMQD8cH1k+KEH862s6SOm49MBh8e1\nDgqrLCtMfRsVR7i8o/Y9aI8hmZZ9iRnysE+w2U8=\n-----END CERTIFICATE-----\n-----BEGIN CERTIFICATE-----\nMIIBkjCCARmgAwIBAgIUHnv8aOM3qPx+Kwg1pDEi0kpzdecwCgYIKoZIzj0EAwMw\nDzENMAsGA1UEAwwEcm9vdDAgFw03NTAxMDEwMDAwMDBaGA80MDk2MDEwMTAwMDAw\nMFowETEPMA0GA1UEAwwGbWlkZGxlMHYwEAYHKoZIzj0CAQYFK4EEACIDYgAE3ROi\nZHFRNJUyyYc+sAT80WQHKvmPHsiqzO+keWKp4J5arkN1IMySVPPs26uXLLa3ZHyp\nkq2hzdLEtDEm5RZIY3FIin18uyvV0SYBRxI1OwbbyIZqPB9DVF0gtXK+z73DozIw\nMDAdBgNVHQ4EFgQUk1Skr72MsqF15C0Dx3WL154YZK4wDwYDVR0TAQH/BAUwAwEB\n/zAKBggqhkjOPQQDAwNnADBkAjAMpuD96najzoucQaouA/GUGNpC7PPqmGl36Udd\nps+SfTZXnRMga5x6IGh+8v17PhUCMGVfHr6iZz75vh4Lu3FdYBPYh6peSjqpFNsm\nIveZNwraezEdX9Yr6zfK9sWD3Dvi0g==\n-----END CERTIFICATE-----\n"
  private_key_wo         = "-----BEGIN PRIVATE KEY-----\nMIG2AgEAMBAGByqGSM49AgEGBSuBBAAiBIGeMIGbAgEBBDB8UG+ICeKFpVqRS0PH\n6YYD/I0N1wIDXnMkinTKk1K0Kkf5Of2LYLL/kp4lIozgu+2hZANiAAQRRWvqNDIl\ntplFMn5grEUwfU9vfVPne+vJNjmZhUb6tnlJCchmLhmhuU6u1S0yUgMsSKTx5vNJ\nuOieINm/dwfn0cn6QcEJJhKeQ45fIixIlA5dPc35Ed4SiI5NkU82Aok=\n-----END PRIVATE KEY-----\n"
  private_key_wo_version = 1
}
resource "haproxy_frontend" "secure" {
  name = "secure"
  from = "base"
}
resource "haproxy_bind" "secure" {
  name            = "secure"
  parent_name     = haproxy_frontend.secure.name
  address         = "127.0.0.1"
  port            = {port1}
  ssl             = true
  ssl_certificate = haproxy_certificate.it.path
}
resource "haproxy_user" "it" {
  username            = "ops"
  userlist            = "staff"
  password_wo         = "throwaway password"
  password_wo_version = 1
}
